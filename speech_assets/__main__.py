"""`python -m speech_assets` is the `speech-assets` command."""

from speech_assets.cli import main

if __name__ == "__main__":
    main()

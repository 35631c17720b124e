# This checkout is a project too. Put the corpora under corpora/, or change the paths, and run `make ui`.
data_dir: data
datasets:
  libri:
    preset: dac_3cb
    source: {kind: librispeech, path: corpora/LibriSpeech}
  common_voice:
    preset: common_voice_encodec
    source: {kind: common_voice, path: corpora/common_voice/en}
  cc3m:
    preset: cc3m_dualcodec
    source: {kind: captions, path: corpora/cc3m}
  emotions:
    preset: dacvae_buckets
    source: {kind: latent_tars, path: corpora/latents}

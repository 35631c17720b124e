load_from:
  - python_module:
      module_name: speech_assets.definitions
      working_directory: .
      location_name: speech_assets

site_name: libreyolo-data
site_description: The data layer for YOLO-family training in PyTorch
site_dir: build/site
use_directory_urls: false  # so that the site also opens from a folder
strict: true  # a broken link fails the build
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn
hooks: [scripts/site_pages.py]
theme:
  name: readthedocs
  highlightjs: false  # it would come from another host
extra_css: [site.css]
markdown_extensions: [tables, {codehilite: {guess_lang: false, noclasses: true}}, {toc: {permalink: true}}]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: {warnings: false}
            docstring_section_style: list
            filters: ["!^_"]
            merge_init_into_class: true
            separate_signature: true
            show_root_full_path: false
            show_root_heading: true
            show_source: false
nav:
  - Home: index.md
  - tutorial.md
  - Train faster: [ultralytics.md, libreyolo.md, coming-from-ultralytics.md]
  - Check and clean: [doctor.md, mending.md, converting.md]
  - Grow a dataset: [updating.md, incomplete-labels.md]
  - Review with a model: [reviewing.md]
  - Aerial images: [tiles.md]
  - A custom loop: [loader.md, custom-loops.md, augmentation.md, transforms.md, evaluation.md]
  - Reference:
      - Opening data: [datasets.md, formats.md, records.md, images.md, archives.md, remote.md, downloads.md]
      - Machines: [gpu.md, caching.md, distributed.md, windows.md, limits.md]
      - api.md
      - signatures.md
      - benchmarks.md
      - architecture.md
      - changelog.md

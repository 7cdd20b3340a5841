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
  - Guides: [tutorial.md, train-faster.md, check-and-clean.md, grow-a-dataset.md, reviewing.md, tiles.md, custom-loops.md]
  - Opening data: [datasets.md, formats.md, images.md, sources.md]
  - Changing data: [doctor.md, editing.md]
  - Training: [trainers.md, loader.md, augmentation.md, gpu.md, evaluation.md, coming-from-ultralytics.md]
  - The package: [api.md, signatures.md, limits.md, benchmarks.md, architecture.md, changelog.md]

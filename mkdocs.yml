site_name: saferl_dual
use_directory_urls: false
hooks: [scripts/manual.py]
extra_css: [docs/manual.css]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]

markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true
      # As GitHub does, which keeps δ and λ.
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: sphinx
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            merge_init_into_class: true
            separate_signature: true
            docstring_options: { warn_unknown_params: false, warn_missing_types: false }

nav:
  - Overview: README.md
  - Tutorial: docs/tutorial.md
  - Guides:
      - My environment: docs/own_environment.md
      - My slow simulator: docs/slow_simulator.md
      - My map: docs/navigation.md
      - Drives, crowds, rare failures: docs/harder_navigation.md
      - My ROS robot: docs/robot.md
      - My controller: docs/own_controller.md
      - My log: docs/logs.md
      - My PyTorch loop: docs/dual.md
      - The price of safety: docs/price_of_safety.md
      - Several seeds: docs/seeds.md
      - From SB3 or OmniSafe: docs/from_other_libraries.md
      - Supervised learning:
          - docs/supervised/README.md
          - docs/supervised/trainer.md
          - docs/supervised/classifier.md
          - docs/supervised/fairness.md
          - docs/supervised/rows.md
          - docs/supervised/robustness.md
          - docs/supervised/invariance.md
          - docs/supervised/pde.md
          - docs/supervised/kernels.md
          - docs/supervised/manifold.md
          - docs/supervised/sparse.md
          - docs/supervised/wireless.md
          - docs/supervised/pacc.md
  - Background:
      - docs/method.md
      - docs/certificate.md
      - docs/engines.md
      - docs/performance.md
      - docs/architecture.md
  - Reference:
      - docs/commands.md
      - docs/python.md
      - reference/saferl_dual.md
      - reference/saferl_dual.dual.md
      - reference/saferl_dual.supervised.md
      - reference/saferl_dual.stats.pacc.md
      - docs/formats.md
      - docs/limits.md
      - docs/releases.md
      - CHANGELOG.md
  - Results:
      - Safety-Gymnasium: results/README.md
      - Every task: results/every_task.md
      - Maps: results/navigation/README.md
      - Drives and crowds: results/depot/README.md
      - Third-party environments: results/suite/README.md
      - Applied problems: results/applied/README.md
      - Small budgets: results/budget/README.md
      - Hidden velocities: results/memory/README.md
      - Pacing: results/pacing.md
      - Supervised: results/supervised/README.md

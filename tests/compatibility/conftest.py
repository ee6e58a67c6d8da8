# The frozen tests run in a process of their own, from `test_frozen_package.py`.
collect_ignore_glob = ["release_*"]

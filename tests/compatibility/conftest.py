# Its tests run in a process of their own, from `test_upgrade.py`.
collect_ignore = ["old_project"]

"""Runs a stretch of a program's steps block by block, so that what they pass on stays small.

`work` says how each step may be cut, `phases` chooses the stretches and their axes, and `grid`
lists the blocks. `native` runs them in one call of C, made of `calls`, and `looped` in a loop of
Python. Natively, `inlining` first joins lookups and their readers into `nests`, which `cells` cuts
where an index bends and `nest_source` prints. Wide windows are read by their `slides` instead.
"""

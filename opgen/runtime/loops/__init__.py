"""Time loops, which take a program's scans and all the work around them step by step.

`device` launches a module's CUDA loops, `division` orders steps, and the rest makes the native one.
`work` restates steps as operations on one time step's values, and `groups` chooses the steps.
`schedule` orders the operations and says where each value lies, `source` prints them as C, and
`buffers` lays out the memory that `native` hands to a driver in `templates/scan/`.
"""

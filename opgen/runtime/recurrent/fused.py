def can_run(plan, machine):
    return False

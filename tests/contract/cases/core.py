CASES = []
EXEMPT = dict.fromkeys(["get_memory_budget", "set_memory_budget", "memory_budget"], "a setting")

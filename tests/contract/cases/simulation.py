CASES = []
EXEMPT = dict.fromkeys(
    ["sweep", "power", "coverage"], "a host-side driver, tested in tests/simulation"
)

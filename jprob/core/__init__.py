"""What every topic builds on: intake, status, costs, memory, blocks and the solver."""

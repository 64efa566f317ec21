"""The routes that a sum can take, and the planner that chooses one."""

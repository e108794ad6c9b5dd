"""The verbs, and what stands behind them: the gate, binding, wake-ups and the plan."""

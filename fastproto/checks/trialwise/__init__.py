"""A fit's predictions and inner quantities, trial by trial."""

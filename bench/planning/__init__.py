"""From a selection to the cases that it runs. Each source of cases has its own file."""

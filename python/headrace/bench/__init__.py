"""`python -m headrace.bench`: Headrace beside each framework's own way, with every byte checked."""

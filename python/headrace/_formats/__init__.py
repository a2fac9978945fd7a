"""Reads and writes the headers and indexes of checkpoints. No array's data moves here."""

"""Analyses of the IR, and transformations from one program to an equivalent one."""

"""Collectives, alone and beside a matmul."""

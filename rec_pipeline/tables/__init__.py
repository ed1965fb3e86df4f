"""Embedding tables, local or sharded, behind one interface."""

"""Criteria, constraints and relations."""

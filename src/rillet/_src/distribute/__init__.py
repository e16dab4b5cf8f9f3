"""Strategies, which run one computation on several replicas."""

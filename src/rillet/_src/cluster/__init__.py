"""Workers in other processes, on Ray. Nothing here imports Ray until a cluster is asked for."""

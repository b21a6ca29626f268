"""Multi-paced dictionary learning (Xu et al.), written over partitions of the rows."""

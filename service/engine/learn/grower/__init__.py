"""Growing one tree: bin or presort the columns, then build histograms, find splits and partition rows."""

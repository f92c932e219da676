"""What an analyst reads: metrics, rules, drift, scored files, hand edits and exports."""

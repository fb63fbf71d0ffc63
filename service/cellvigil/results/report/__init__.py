"""The report: fields are measured, pooled into wells and conditions, and drawn."""

"""What users take away: tables and overlays."""

"""DopplerKAN: one small model for any array, band, history and instant."""

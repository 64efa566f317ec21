"""The model of a known potential, by fresh importance draws that a mixture guides."""

"""The two layers of MDLL, on summary statistics: no step here sees a row."""

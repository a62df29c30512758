//! inferscale

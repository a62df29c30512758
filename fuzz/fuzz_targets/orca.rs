//! Any header gives a usable value or none.
#![no_main]

libfuzzer_sys::fuzz_target!(|header: &[u8]| {
    assert!(inferscale::harness::orca(header, "q").is_none_or(|value| value.is_finite() && value >= 0.0));
});

//! Any two pages give usable values or none, and the same ones however their bytes are split.
#![no_main]

use std::sync::LazyLock;

use inferscale::harness::Picker;

static FRESH: LazyLock<Picker> =
    LazyLock::new(|| Picker::new(&["q", "c_total", "sglang:num_queue_reqs"]).unwrap());

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let (mut whole, mut split) = (FRESH.clone(), FRESH.clone());
    for page in data.splitn(2, |byte| *byte == 0) {
        let values = whole.pick([page], false);
        assert_eq!(values, split.pick(page.chunks(data.len() % 7 + 1), true));
        assert!(values.iter().flatten().all(|value| value.is_finite() && *value >= 0.0));
    }
});

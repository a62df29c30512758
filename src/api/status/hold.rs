//! The message of `ScalingActive` under a pause or a pin. The controller writes it, and `inferscale pin`
//! reads the budget's answer out of it, because every CRD in use keeps conditions.

use crate::core::Hold;

const ENDING: &str = "; `inferscale resume` ends it";

/// What the controller says of a pin.
#[derive(Debug, PartialEq, Eq)]
pub enum PinAnswer<'a> {
    Held,
    /// Such as "GPUBudget h100 allows 5".
    HeldBack(&'a str),
}

/// `obstacle` is why a budget does not let it have the size that it is held at.
pub fn message(hold: Hold, replicas: u32, obstacle: Option<&str>) -> String {
    match (hold, obstacle) {
        (Hold::Pinned(pin), Some(obstacle)) => {
            format!("held at {replicas} by {hold}: it is pinned at {}, but {obstacle}{ENDING}", pin.replicas)
        }
        _ => format!("held at {replicas} by {hold}{ENDING}"),
    }
}

/// Nothing if the message is not about a pin at that size.
pub fn pin_answer(message: &str, pinned: u32) -> Option<PinAnswer<'_>> {
    let (said, _) = message.split_once(ENDING)?;
    match said.split_once(": it is pinned at ") {
        Some((_, rest)) => rest.strip_prefix(&format!("{pinned}, but ")).map(PinAnswer::HeldBack),
        None => said.starts_with(&format!("held at {pinned} by the pin")).then_some(PinAnswer::Held),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::core::Pin;

    #[test]
    fn only_a_message_about_the_same_pin_is_an_answer_to_it() {
        let pin = |replicas| Hold::Pinned(Pin { replicas, until: Some(jiff::Timestamp::UNIX_EPOCH) });
        let allows = "GPUBudget a allows 5";
        for (said, answer) in [
            (message(pin(8), 8, None), Some(PinAnswer::Held)),
            (message(pin(8), 5, Some(allows)), Some(PinAnswer::HeldBack(allows))),
            (message(pin(9), 8, Some("GPUBudget a allows 8")), None),
            (message(Hold::Paused, 8, None), None),
        ] {
            assert_eq!(pin_answer(&said, 8), answer, "{said}");
        }
    }
}

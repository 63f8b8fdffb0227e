//! The harnesses of the public parsers.

use super::{Input, reach};
use crate::{Ack, Lsn, Method, Mode, Policy, PolicyError, Quorum};

pub(super) fn lsn(input: &mut Input<'_>) {
    let text = input.text(&["", "0/0", "16/B374D848", "ffffffff/00000001"]);
    let half = |digits: &str| {
        let digits: Vec<_> = digits.chars().map(|c| c.to_digit(16)).collect::<Option<_>>()?;
        let value = || digits.iter().fold(0, |value, &digit| value * 16 + u64::from(digit));
        (1..=8).contains(&digits.len()).then(value)
    };
    let by_hand = match text.split('/').map(half).collect::<Vec<_>>()[..] {
        [Some(high), Some(low)] => Some(Lsn::new((high << 32) + low)),
        _ => None,
    };
    assert_eq!(text.parse().ok(), by_hand, "{text:?}");
    if let Some(lsn) = by_hand {
        reach("a position");
        assert_eq!(lsn.to_string().parse(), Ok(lsn));
    }
}

pub(super) fn policy(input: &mut Input<'_>) {
    let text = input.text(&[
        "",
        "a, b",
        "ANY 2 (a, b$1, *)",
        r#"first 1 ("a ""b""", 7)"#,
        "3 (é, _)",
        "ANY 1 (a, b) AND (FIRST 1 (and) or ANY 2 (A, c, *))",
        "2 OF (ANY 1 (a), 1 of (ANY 2 (b, c)), FIRST 1 (c, a) AND ANY 1 (d))",
    ]);
    match text.parse::<Policy>() {
        Ok(policy) => {
            reach(if policy.operands().is_empty() { "a policy" } else { "an expression" });
            assert_eq!(policy.to_string().parse().as_ref(), Ok(&policy));
            assert_eq!(rebuild(&policy).as_ref(), Ok(&policy));
            check_answers(&policy);
        }
        Err(error) => {
            reach("a refusal");
            assert!(error.offset().is_none_or(|offset| text.is_char_boundary(offset)), "{text:?}");
            assert!(error.to_string().len() < 2 * Policy::MAX_NAME_BYTES, "{error}");
        }
    }
    // Whatever it holds, a name stays one name.
    if let Ok(policy) = Policy::any(1, [&text]) {
        assert_eq!(policy.to_string().parse(), Ok(policy));
    }
}

/// Builds `policy` again from code.
fn rebuild(policy: &Policy) -> Result<Policy, PolicyError> {
    let operands = policy.operands().iter().map(rebuild).collect::<Result<Vec<_>, _>>()?;
    let chain = |join| operands[1..].iter().cloned().try_fold(operands[0].clone(), join);
    type Join = fn(Policy, Policy) -> Result<Policy, PolicyError>;
    match policy.method() {
        Some(Method::Any) => Policy::any(policy.count(), policy.names()),
        Some(Method::First) => Policy::first(policy.count(), policy.names()),
        Some(Method::And) => chain(Policy::and as Join),
        Some(Method::Or) => chain(Policy::or as Join),
        Some(Method::Of) => Policy::of(policy.count(), operands.clone()),
        None => Ok(Policy::none()),
    }
}

/// Connects the policy's first standbys one by one. Its pure functions must agree with the quorum.
fn check_answers(policy: &Policy) {
    let quorum = Quorum::new(policy.clone());
    let names = Vec::from_iter(policy.names().filter(|&name| name != "*").take(8));
    let mut standbys = Vec::new();
    for (index, name) in names.iter().enumerate() {
        standbys.push(quorum.connect(name).unwrap());
        standbys[index].ack(Ack::flushed(1)).unwrap();
        let (connected, is_released) = (&names[..=index], quorum.released(Mode::Flush) > Lsn::ZERO);
        assert_eq!(policy.is_satisfied_by(connected), is_released, "{policy}");
        assert_eq!(policy.fault_tolerance(connected).is_some(), is_released, "{policy}");
    }
}

#[cfg(feature = "postgres")]
pub(super) fn token(input: &mut Input<'_>) {
    use crate::postgres::Token;

    let examples = [
        "",
        "7301234567890123456:0000000A:16/B374D848",
        "-9:ffffffff:0/0:1798243200123456",
        "refused: standby",
    ];
    let text = input.text(&examples);
    if let Ok(token) = text.parse::<Token>() {
        reach("a token");
        assert_eq!(text.split(':').count(), 4);
        assert_eq!(token.to_string().parse().ok(), Some(token));
    }
}

#[test]
fn any_text_is_parsed_or_refused() {
    super::run_seeded(lsn, 500, &["a position"]);
    super::run_seeded(policy, 500, &["a policy", "an expression", "a refusal"]);
    #[cfg(feature = "postgres")]
    super::run_seeded(token, 500, &["a token"]);
}

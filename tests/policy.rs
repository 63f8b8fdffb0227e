//! Policies as text.

use commitwait::Policy;

fn error(text: &str) -> String {
    text.parse::<Policy>().unwrap_err().to_string()
}

#[test]
fn a_policy_survives_printing_and_parsing() {
    let pieces =
        ["a", "Z", "7", "_", "$", "-", "\"", " ", ",", "(", "*", "é", "\n", "any", "FIRST"];
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..5000 {
        let names: Vec<String> = (0..rng.usize(1..4))
            .map(|_| (0..rng.usize(..4)).map(|_| pieces[rng.usize(..pieces.len())]).collect())
            .collect();
        let count = rng.usize(1..5);
        let policy =
            if rng.bool() { Policy::any(count, &names) } else { Policy::first(count, &names) };
        let policy = policy.unwrap();
        assert_eq!(policy.to_string().parse().as_ref(), Ok(&policy));

        // Nor does any other arrangement of these pieces panic.
        if let Ok(policy) = names.concat().parse::<Policy>() {
            assert_eq!(policy.to_string().parse(), Ok(policy));
        }
    }
    assert_eq!(Policy::none().to_string(), "");
}

#[test]
fn a_name_that_needs_quotes_is_shown_with_them() {
    for (text, fix) in [
        ("node-1", "\"node-1\""),
        ("FIRST 2 (s1, db.example.com , s2)", "\"db.example.com\""),
        ("ANY 1 (s1, 10.0.0.1)", "\"10.0.0.1\""),
        ("1node", "\"1node\""),
        ("ANY 1 (s1, any)", "\"any\""),
        ("first-node, b", "\"first-node\""),
        ("'a'", "\"a\""),
    ] {
        assert!(error(text).ends_with(&format!("needs double quotes: {fix}")), "{}", error(text));
    }
}

#[test]
fn other_mistakes_say_what_was_expected_and_where() {
    for (text, message) in [
        ("ANY (a)", "5: found \"(\", expected the number of standbys"),
        ("ANY 1 a", "7: found \"a\", expected the names in parentheses"),
        ("ANY 1 (é", "9: the text ends, expected a comma or a closing parenthesis"),
        ("2 a, b", "3: found \"a\", expected a comma, or names in parentheses"),
        ("a b", "3: found \"b\", expected a comma"),
        ("a,,b", "3: found \",\", expected a name"),
        ("a, \"b", "4: this quote is never closed; write \"\" for a quote inside a name"),
    ] {
        assert_eq!(error(text), format!("invalid policy at character {message}"));
    }
}

#[test]
fn a_count_does_not_wrap() {
    assert_eq!("2147483647 (a)".parse::<Policy>().unwrap().count(), 2_147_483_647);
    for text in ["0 (a)", "2147483648 (a)", "4294967297 (a)", "18446744073709551617 (a)"] {
        assert!(error(text).contains("must be from 1 to 2147483647"), "{text}");
    }
    assert!(Policy::any(0, ["a"]).is_err() && Policy::first(1 << 31, ["a"]).is_err());
}

#[test]
fn limits_are_refused_only_once_passed() {
    let name = "n".repeat(Policy::MAX_NAME_BYTES);
    assert!(name.parse::<Policy>().is_ok());
    assert!(error(&format!("a, {name}n")).ends_with("4: a name is over 1024 bytes"));

    let padded = format!("a{}", " ".repeat(Policy::MAX_TEXT_BYTES - 1));
    assert!(padded.parse::<Policy>().is_ok());
    assert!(error(&(padded + " ")).contains("over 65536 bytes"));
    // It would not parse again once printed with a space after each comma.
    assert!(error(&["a"; 30_000].join(",")).contains("over 65536 bytes"));
    assert!(Policy::any(1, std::iter::repeat("a")).is_err());
    assert!(Policy::any(1, [""; 0]).unwrap_err().to_string().contains("lists no standby"));
}

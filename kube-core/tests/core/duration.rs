use kube_core::{Duration, duration::ParseError};

#[test]
fn it_is_read_and_written_as_in_go() {
    for (text, written) in [
        ("0", "0s"),
        ("-0s", "0s"),
        ("+.5s", "500ms"),
        ("1.h", "1h0m0s"),
        ("90m", "1h30m0s"),
        ("-1m0.001s", "-1m0.001s"),
        ("10s10s", "20s"),
        ("1500us", "1.5ms"),
        ("1\u{3bc}s", "1\u{b5}s"),
        ("0.9999999999999999999999999999999999999999999s", "999.999999ms"),
        ("9223372036854775807ns", "2562047h47m16.854775807s"),
        ("-9223372036854775808ns", "-2562047h47m16.854775808s"),
    ] {
        let duration: Duration = text.parse().unwrap();
        assert_eq!(duration.to_string(), written);
        assert_eq!(written.parse(), Ok(duration));
    }
}

#[test]
fn what_go_refuses_is_refused_with_the_reason() {
    let huge = format!("{}h", "9".repeat(400));
    for (text, error) in [
        ("30", ParseError::NoUnit),
        ("1h30", ParseError::NoUnit),
        ("1d", ParseError::InvalidUnit),
        ("1h 30m", ParseError::InvalidUnit),
        ("1h-30m", ParseError::UnexpectedSign),
        ("9223372036854775808ns", ParseError::Overflow),
        (&huge, ParseError::Overflow),
    ] {
        assert_eq!(text.parse::<Duration>(), Err(error), "{text}");
    }
    for text in ["", "-", "s", ".s", "1.2.3s"] {
        assert!(matches!(text.parse::<Duration>(), Err(ParseError::NotANumber(_))), "{text}");
    }
}

#[test]
fn what_could_not_be_read_back_is_not_written() {
    let error = serde_json::to_string(&Duration::from(std::time::Duration::MAX)).unwrap_err();
    assert_eq!(error.to_string(), ParseError::Overflow.to_string());
}

//! Numbers as people read them: three digits and a unit.

fn three_digits(value: f64) -> String {
    match value {
        ..9.995 => format!("{value:.2}"),
        ..99.95 => format!("{value:.1}"),
        _ => format!("{value:.0}"),
    }
}

pub(crate) fn time(seconds: f64) -> String {
    match seconds {
        ..0.5e-9 => "0".to_owned(),
        ..0.9995e-6 => format!("{:.0} ns", seconds * 1e9),
        ..0.9995e-3 => format!("{} us", three_digits(seconds * 1e6)),
        ..0.9995 => format!("{} ms", three_digits(seconds * 1e3)),
        ..9999.5 => format!("{} s", three_digits(seconds)),
        _ => format!("{} h", three_digits(seconds / 3600.0)),
    }
}

/// A time since the run began, as `--from` takes it: `2.24 s`, `4m10s` or `2h05m`.
pub(crate) fn moment(seconds: f64) -> String {
    let (whole, minutes) = (seconds.round() as u64, (seconds / 60.0).round() as u64);
    match whole {
        ..100 => time(seconds),
        100..3600 => format!("{}m{:02}s", whole / 60, whole % 60),
        _ => format!("{}h{:02}m", minutes / 60, minutes % 60),
    }
}

/// A size in powers of 1000, as in `104 MB`.
pub fn bytes(bytes: u64) -> String {
    if bytes < 1000 {
        return format!("{bytes} B");
    }
    let (mut value, mut unit) = (bytes as f64 / 1e3, 0);
    while value >= 999.5 {
        (value, unit) = (value / 1e3, unit + 1);
    }
    format!("{} {}B", three_digits(value), ['k', 'M', 'G', 'T', 'P', 'E'][unit])
}

/// A size that is a power of two, exactly, as in `8 KiB`.
pub(crate) fn binary_bytes(bytes: u128) -> String {
    let unit = (bytes.max(1).ilog2() / 10).min(6);
    format!("{} {}B", bytes >> (10 * unit), ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"][unit as usize])
}

/// A count with commas between thousands. From a hundred billion on it is rounded.
pub(crate) fn count(count: u64) -> String {
    if count >= 100_000_000_000 {
        return format!("{:.2e}", count as f64);
    }
    match count / 1000 {
        0 => count.to_string(),
        thousands => format!("{},{:03}", self::count(thousands), count % 1000),
    }
}

pub(crate) fn rounded_count(value: f64) -> String {
    count(value.round() as u64)
}

/// `1 rank`, `2 ranks`.
pub(crate) fn counted(number: u64, noun: &str) -> String {
    let ending = if noun.ends_with('s') { "es" } else { "s" };
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { ending })
}

/// A percentage that is 0% or 100% only if the part is none or all of the whole.
pub(crate) fn percent(part: f64, whole: f64) -> String {
    match if whole > 0.0 { 100.0 * part / whole } else { 0.0 } {
        ..=0.0 => "0%".to_owned(),
        ..1.0 => "<1%".to_owned(),
        share @ ..100.0 => format!("{:.0}%", share.min(99.0)),
        _ => "100%".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_moves_to_the_next_unit() {
        assert_eq!([0.0, 42e-9, 999.6e-6, 2.244, 43200.0].map(time), ["0", "42 ns", "1.00 ms", "2.24 s", "12.0 h"]);
        assert_eq!([2.244, 250.0, 7490.0].map(moment), ["2.24 s", "4m10s", "2h05m"]);
        assert_eq!([999, 999_600, 103_900_000, u64::MAX].map(bytes), ["999 B", "1.00 MB", "104 MB", "18.4 EB"]);
        assert_eq!([5, 1_002_003, u64::MAX].map(count), ["5", "1,002,003", "1.84e19"]);
        assert_eq!([0.0, 0.001, 0.999, 1.0].map(|part| percent(part, 1.0)), ["0%", "<1%", "99%", "100%"]);
    }
}

//! Finding the columns that a table fills itself, which only its `CREATE TABLE` text shows.

/// The identity and generated columns. A name or comment that holds these words does not count.
pub(super) fn computed_columns(ddl: &str) -> Vec<String> {
    let is_computed = |words: &[&str]| {
        let lower: Vec<String> = words.iter().map(|word| word.to_lowercase()).collect();
        lower.iter().any(|word| word == "identity")
            || lower.windows(2).any(|pair| pair == ["generated", "always"])
    };
    let names = definitions(ddl).into_iter().filter_map(|words| {
        let (name, rest) = words.split_first()?;
        let bare = name.strip_prefix('`').and_then(|n| n.strip_suffix('`'));
        is_computed(rest).then(|| bare.unwrap_or(name).replace("``", "`"))
    });
    names.collect()
}

/// The items of the outermost parentheses, each as its tokens outside any further brackets.
fn definitions(ddl: &str) -> Vec<Vec<&str>> {
    let mut definitions: Vec<Vec<&str>> = Vec::new();
    let (mut parentheses, mut angles, mut previous) = (0, 0, "");
    let is_nested_type = |word: &str| {
        (["array", "map", "struct"].iter()).any(|name| word.eq_ignore_ascii_case(name))
    };
    for token in tokens(ddl) {
        match (token, parentheses, angles) {
            ("(", 0, _) => {
                parentheses = 1;
                definitions.push(Vec::new());
            }
            ("(", ..) => parentheses += 1,
            (")", 1.., _) => parentheses -= 1,
            ("<", 1, _) if is_nested_type(previous) => angles += 1,
            (">", 1, 1..) => angles -= 1,
            (",", 1, 0) => definitions.push(Vec::new()),
            (_, 1, 0) => (definitions.last_mut().into_iter()).for_each(|words| words.push(token)),
            _ => {}
        }
        previous = token;
    }
    definitions
}

/// Words, quoted texts and single symbols.
fn tokens(mut rest: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        rest = rest.trim_start();
        let first = rest.chars().next()?;
        let is_word = |c: char| c.is_alphanumeric() || c == '_';
        let length = match first {
            '\'' | '"' | '`' => quoted_length(rest.as_bytes()),
            _ if is_word(first) => rest.find(|c| !is_word(c)).unwrap_or(rest.len()),
            _ => first.len_utf8(),
        };
        let (token, after) = rest.split_at(length);
        rest = after;
        Some(token)
    })
}

fn quoted_length(text: &[u8]) -> usize {
    let (quote, mut at) = (text[0], 1);
    while let Some(&byte) = text.get(at) {
        let is_escape = match byte == quote {
            true => text.get(at + 1) == Some(&quote),
            false => byte == b'\\' && quote != b'`',
        };
        if byte == quote && !is_escape {
            return at + 1;
        }
        at += 1 + usize::from(is_escape);
    }
    text.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_keywords_make_a_column_computed() {
        let ddl = r"CREATE TABLE s.t(
            `id` bigint IDENTITY(1), user_identity string COMMENT 'it\'s an identity, a (key',
            `identity` struct<a:int, b:map<int, identity>> DEFAULT 1 < 2,
            `a``b` decimal(3, 1) generated always as (id > 1), PRIMARY KEY (identity)
        ) PARTITIONED BY (day string GENERATED ALWAYS AS (x)) COMMENT 'open";
        assert_eq!(computed_columns(ddl), ["id", "a`b", "day"]);
    }
}

//! Finds the few of many names that a pattern may match.

pub struct NameIndex<T>(Vec<(String, T)>);

impl<T> FromIterator<(String, T)> for NameIndex<T> {
    fn from_iter<I: IntoIterator<Item = (String, T)>>(entries: I) -> Self {
        let mut entries: Vec<_> = entries.into_iter().collect();
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        Self(entries)
    }
}

impl<T> NameIndex<T> {
    /// At least the names that match a pattern in which only `*` and `?` are special.
    pub fn near<'a>(&'a self, pattern: &'a str) -> impl Iterator<Item = &'a (String, T)> {
        let mut pieces = pattern.split(['*', '?']);
        let head = pieces.next().unwrap_or_default();
        let is_literal = head == pattern;
        let (tail, pieces) = (pieces.next_back().unwrap_or_default(), pieces);
        let start = self.0.partition_point(|(name, _)| name.as_str() < head);
        let following = self.0.get(start..).unwrap_or_default().iter();
        following
            .take_while(move |(name, _)| name.starts_with(head) && (!is_literal || name == head))
            .filter(move |(name, _)| {
                name.ends_with(tail) && pieces.clone().all(|piece| name.contains(piece))
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_matching_name_is_left_out() {
        let names = ["a", "ab", "abc", "b", "ba", "bab", "cab"];
        let index: NameIndex<()> = names.iter().map(|it| (it.to_string(), ())).collect();
        for (pattern, expected) in [
            ("ab", "ab"),
            ("ab*", "ab abc"),
            ("*ab", "ab bab cab"),
            ("*c*", "abc cab"),
            ("b?b", "b bab"),
            ("*", "a ab abc b ba bab cab"),
            ("d*", ""),
        ] {
            let near: Vec<_> = index.near(pattern).map(|it| it.0.as_str()).collect();
            assert_eq!(near.join(" "), expected, "{pattern}");
        }
    }
}

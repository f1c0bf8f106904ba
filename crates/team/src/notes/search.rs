//! Ranks texts by BM25. Only this module knows tantivy.
//!
//! The index is made for each search, from just what the asker may see. So there is no second copy
//! to keep in step with the ledger, and no memory in use between searches.

use amp_mesh_protocol::{Result, err, excerpt};
use tantivy::collector::TopDocs;
use tantivy::query::{BooleanQuery, BoostQuery, Query, TermQuery};
use tantivy::schema::{IndexRecordOption, Schema, TextFieldIndexing, TextOptions};
use tantivy::snippet::SnippetGenerator;
use tantivy::tokenizer::{
    AsciiFoldingFilter, Language, LowerCaser, SimpleTokenizer, Stemmer, TextAnalyzer,
};
use tantivy::{Index, IndexWriter, ReloadPolicy, Term, doc};
use unicode_normalization::UnicodeNormalization;

const PREVIEW_CHARS: usize = 160;
const TITLE_WEIGHT: f32 = 2.0;
const ANALYZER: &str = "words";

/// More words than anybody means as a query.
const QUERY_WORDS: usize = 64;

/// The indexer's memory limit. All notes fit, so they stay in one segment and keep their numbers.
const INDEX_BYTES: usize = 1 << 30;

/// The start of a text, on one line.
pub(super) fn opening(text: &str) -> String {
    let (start, more) = (excerpt(text, PREVIEW_CHARS), excerpt(text, PREVIEW_CHARS + 1));
    if start == more { start } else { start + "…" }
}

/// Ranks `documents`, which are titles and texts, and returns the best indexes with previews.
/// `words` is never read as query syntax. Without any words, the order stays as it is.
pub(super) fn rank(
    documents: &[(&str, &str)],
    words: &str,
    limit: usize,
) -> Result<Vec<(usize, String)>> {
    let limit = limit.min(documents.len());
    if words.trim().is_empty() || limit == 0 {
        let openings = documents.iter().map(|(_, text)| opening(text));
        return Ok(openings.enumerate().take(limit).collect());
    }
    ranked(documents, words, limit).map_err(|cause| err!(Other, "cannot search the notes: {cause}"))
}

fn ranked(
    documents: &[(&str, &str)],
    words: &str,
    limit: usize,
) -> tantivy::Result<Vec<(usize, String)>> {
    let counted = IndexRecordOption::WithFreqs;
    let indexing = TextFieldIndexing::default().set_tokenizer(ANALYZER).set_index_option(counted);
    let options = TextOptions::default().set_indexing_options(indexing);
    let mut schema = Schema::builder();
    let [title, text] = ["title", "text"].map(|name| schema.add_text_field(name, options.clone()));
    let index = Index::create_in_ram(schema.build());
    let analyzer = TextAnalyzer::builder(SimpleTokenizer::default()).filter(LowerCaser);
    let mut analyzer =
        analyzer.filter(AsciiFoldingFilter).filter(Stemmer::new(Language::English)).build();
    index.tokenizers().register(ANALYZER, analyzer.clone());
    let mut writer: IndexWriter = index.writer_with_num_threads(1, INDEX_BYTES)?;
    for document in documents {
        writer.add_document(doc!(title => spaced(document.0), text => spaced(document.1)))?;
    }
    writer.commit()?;

    let mut clauses: Vec<Box<dyn Query>> = Vec::new();
    analyzer.token_stream(&spaced(words)).process(&mut |word| {
        let within =
            |field| Box::new(TermQuery::new(Term::from_field_text(field, &word.text), counted));
        clauses.push(within(text));
        clauses.push(Box::new(BoostQuery::new(within(title), TITLE_WEIGHT)));
    });
    clauses.truncate(2 * QUERY_WORDS);
    let query = BooleanQuery::union(clauses);
    let searcher =
        index.reader_builder().reload_policy(ReloadPolicy::Manual).try_into()?.searcher();
    let mut snippets = SnippetGenerator::create(&searcher, &query, text)?;
    snippets.set_max_num_chars(PREVIEW_CHARS);
    let hits = searcher.search(&query, &TopDocs::with_limit(limit).order_by_score())?;
    let preview = |place: usize| {
        let whole = documents.get(place)?.1;
        let snippet = snippets.snippet(whole);
        let start = whole.find(snippet.fragment()).unwrap_or_default();
        Some((place, if start > 0 { "…" } else { "" }.to_owned() + &opening(&whole[start..])))
    };
    Ok(hits.into_iter().filter_map(|(_, hit)| preview(hit.doc_id as usize)).collect())
}

/// Chinese and Japanese put no blanks between words, so each character counts as one. An accent
/// joins its letter, or it would end the word.
fn spaced(text: &str) -> String {
    let stands_alone = |ch: char| matches!(ch, '\u{3040}'..='\u{9fff}');
    text.nfc()
        .flat_map(|ch| [stands_alone(ch).then_some(' '), Some(ch), stands_alone(ch).then_some(' ')])
        .flatten()
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_accent_matches_whether_or_not_it_is_composed() {
        let documents = [("a", "re\u{301}sume\u{301}"), ("b", "résumé")];
        for words in ["resume", "résumé", "re\u{301}sume\u{301}"] {
            assert_eq!(rank(&documents, words, 10).unwrap().len(), 2, "{words:?}");
        }
    }

    #[test]
    fn the_best_match_is_first_and_its_preview_shows_the_match() {
        let long = format!(
            "{} the deploy key rotates on Fridays. {}",
            "filler ".repeat(200),
            "more ".repeat(200)
        );
        let documents = [
            ("Lunch", "The café closes at three."),
            ("Misc", &long),
            ("Deploying", "Deploys need the staging key."),
            ("数据库", "迁移之前先备份"),
        ];
        let places =
            |words| Vec::from_iter(rank(&documents, words, 10).unwrap().into_iter().map(|it| it.0));
        assert_eq!(places("deploy KEYS"), [2, 1]);
        assert_eq!(places("cafe"), [0]);
        assert_eq!(places("备份"), [3]);
        assert_eq!(places("title:(\"staging AND -*"), [2]);
        assert_eq!(places("???"), [0; 0]);
        assert_eq!(places(" "), [0, 1, 2, 3]);
        let (_, preview) = &rank(&documents, "fridays", 1).unwrap()[0];
        assert!(
            preview.contains("Fridays") && preview.chars().count() <= PREVIEW_CHARS + 2,
            "{preview}"
        );
    }
}

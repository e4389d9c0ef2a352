//! GitHub's reviews and review threads.

use std::{cell::LazyCell, collections::HashMap};

use reqwest::Method;
use serde_json::{Value, json};

use super::permissions::READ_PULL_REQUESTS;
use crate::{
    forge::{
        client::RepositoryClient,
        model::CommentLocation,
        provider::CommentCallback,
        providers::{
            github_compat::{self, ReviewJson},
            inline_comment::InlineCommentJson,
        },
    },
    protocol::PullRequest,
    remote::RestError,
};

/// On GitHub Enterprise Server, GraphQL is a sibling of `/api/v3`. On api.github.com it is at the root, where `..` has
/// no effect.
const GRAPHQL_ROUTE: &str = "../graphql";
const REVIEW_THREADS_QUERY: &str = "query($owner: String!, $name: String!, $number: Int!, $after: String) { \
    repository(owner: $owner, name: $name) { pullRequest(number: $number) { reviewThreads(first: 100, after: $after) { \
    pageInfo { hasNextPage endCursor } nodes { isResolved comments(first: 1) { nodes { fullDatabaseId } } } } } } }";
const MAX_REVIEW_THREAD_PAGES: u32 = 10;

pub fn for_each_review(
    client: &RepositoryClient,
    pull_request: &PullRequest,
    on_comment: CommentCallback,
) -> Result<(), RestError> {
    let route = format!("pulls/{}/reviews", pull_request.summary.number);

    client.for_each_item(&route, READ_PULL_REQUESTS, |review: ReviewJson| {
        review.into_raw_comment(pull_request.commit).map_or(Ok(()), &mut *on_comment)
    })
}

pub fn for_each_thread_comment(
    client: &RepositoryClient,
    number: u64,
    on_comment: CommentCallback,
) -> Result<(), RestError> {
    // A pull request without threads needs no GraphQL request.
    let resolution_states = LazyCell::new(|| fetch_resolution_states(client, number));
    let route = format!("pulls/{number}/comments");

    client.for_each_item(&route, READ_PULL_REQUESTS, |review_comment: InlineCommentJson| {
        let mut position = review_comment.to_position();
        position.is_resolved = resolution_states.get(&position.id).copied();

        on_comment(review_comment.comment.into_raw_comment(CommentLocation::Thread(position)))
    })
}

/// Returns whether each thread is resolved, keyed by the id of its first comment. Only the GraphQL API has this
/// information. If a request fails, the remaining threads are absent from the result.
fn fetch_resolution_states(client: &RepositoryClient, number: u64) -> HashMap<String, bool> {
    let mut resolution_states = HashMap::new();
    let mut cursor = Value::Null;

    for _ in 0..MAX_REVIEW_THREAD_PAGES {
        let Ok(response) = query_review_threads(client, number, &cursor) else { break };
        let page = &response["data"]["repository"]["pullRequest"]["reviewThreads"];

        for thread in page["nodes"].as_array().into_iter().flatten() {
            if let Some(first_comment_id) = thread["comments"]["nodes"][0]["fullDatabaseId"].as_str()
                && let Some(is_resolved) = thread["isResolved"].as_bool()
            {
                resolution_states.insert(first_comment_id.into(), is_resolved);
            }
        }

        if page["pageInfo"]["hasNextPage"] != true {
            break;
        }
        cursor = page["pageInfo"]["endCursor"].clone();
    }

    resolution_states
}

fn query_review_threads(client: &RepositoryClient, number: u64, cursor: &Value) -> Result<Value, RestError> {
    let (owner, name) = github_compat::split_owner_and_name(&client.repository_path);
    let variables = json!({"owner": owner, "name": name, "number": number, "after": cursor});
    let body = json!({"query": REVIEW_THREADS_QUERY, "variables": variables});

    Ok(client.rest_client.request_json(Method::POST, GRAPHQL_ROUTE, READ_PULL_REQUESTS, Some(&body))?.value)
}

//! Finds the Repo that a URL names, so that a Run can be told which import it lacks.

use kube::ResourceExt;

use super::{
    auth::{self, PodIdentity},
    response::Response,
};
use crate::{
    error::Failure, git::url_alias::NormalizedUrl, k8s::get_namespace, operator::context::Operator,
    protocol::OperatorResponse,
};

/// Searches only the namespace of the caller's Run. It reads the cache, because the response grants no access.
pub async fn handle_find_repo(operator: &Operator, identity: PodIdentity, url: &str) -> Result<Response, Failure> {
    let caller = auth::authorize_pod(operator, identity).await?;
    let namespace = get_namespace(&caller.run);

    let stores = operator.repo_stores.lock().clone();
    let repos = stores.iter().flat_map(|store| store.state()).filter(|repo| get_namespace(&**repo) == namespace);

    let name = NormalizedUrl::parse(url).and_then(|url| {
        repos.filter(|repo| url.is_alias_of(&repo.spec.url)).filter_map(|repo| repo.name_any().parse().ok()).min()
    });
    Ok(Response::from_message(OperatorResponse::FindRepo(name)))
}

"""Clusters conversations by the text of their user messages."""

import random
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.cluster import AgglomerativeClustering, KMeans
from sklearn.decomposition import TruncatedSVD
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS, TfidfVectorizer
from sklearn.preprocessing import normalize

MAX_SAMPLE_SIZE = 3_000  # Texts used for fitting; the others are only assigned.
MAX_CLUSTERS = 40
MERGE_SIMILARITY = 0.4  # Cosine similarity at which two clusters are merged.
MIN_MEMBER_SIMILARITY = 0.15
# Chinese, Japanese and Thai have no spaces, so each pair of characters is a token.
_TOKEN_PATTERN = r"[\u0e00-\u0e7f\u3040-\u9fff]{2}|\b[^\W\d_\u0e00-\u0e7f\u3040-\u9fff]{3,}\b"
_CHAT_STOP_WORDS = "hello hey thanks thank yes okay like need want help just sure don let know great"


class TextClusters:
    """TF-IDF clusters of `texts`. Words in `query_texts` join the vocabulary, so that they count against a match."""

    def __init__(self, texts: Sequence[str], query_texts: Sequence[str] = ()) -> None:
        sample = random.Random(0).sample(list(texts), min(len(texts), MAX_SAMPLE_SIZE))
        stop_words = [*ENGLISH_STOP_WORDS, *_CHAT_STOP_WORDS.split()]
        self._vectorizer = TfidfVectorizer(token_pattern=_TOKEN_PATTERN, stop_words=stop_words, sublinear_tf=True)
        sample = list(filter(self._vectorizer.build_analyzer(), sample))
        self._centroids: Any = None
        self.top_terms: list[list[str]] = []
        if sample:
            self._centroids = _fit_centroids(self._vectorizer.fit([*sample, *query_texts]).transform(sample))
            terms = self._vectorizer.get_feature_names_out()
            self.top_terms = [
                [str(terms[index]) for index in np.argsort(-centroid, kind="stable")[:4] if centroid[index]]
                for centroid in self._centroids
            ]

    def assign_texts(self, texts: Sequence[str]) -> list[tuple[int | None, float]]:
        """Return the index of the nearest cluster (None if too distant) and the cosine similarity of each text."""
        if not (texts and self.top_terms):
            return [(None, 0.0)] * len(texts)
        similarities = self._vectorizer.transform(texts) @ self._centroids.T
        nearest = zip(similarities.argmax(axis=1).tolist(), similarities.max(axis=1).tolist(), strict=True)
        return [(index if similarity >= MIN_MEMBER_SIMILARITY else None, similarity) for index, similarity in nearest]


def _fit_centroids(vectors: Any) -> Any:
    """Over-partition with k-means and merge similar clusters, because the number of topics is unknown."""
    text_count, term_count = vectors.shape
    cluster_count = min(MAX_CLUSTERS, max(round(text_count**0.5), 10))
    labels = np.arange(text_count)
    if text_count > cluster_count:
        points = vectors
        if min(text_count, term_count) > 2 * cluster_count:
            points = normalize(TruncatedSVD(2 * cluster_count, random_state=0).fit_transform(vectors))
        # KMeans warns if there are fewer distinct texts than clusters, which is harmless.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            labels = KMeans(cluster_count, n_init=3, random_state=0).fit_predict(points)
    labels = np.unique(labels, return_inverse=True)[1]
    if labels.max():
        max_distance = 1 - MERGE_SIMILARITY
        merger = AgglomerativeClustering(None, metric="cosine", linkage="average", distance_threshold=max_distance)
        labels = merger.fit_predict(_compute_centroids(vectors, labels))[labels]
    return _compute_centroids(vectors, labels)


def _compute_centroids(vectors: Any, labels: Any) -> Any:
    return normalize(np.vstack([np.asarray(vectors[labels == label].mean(axis=0)) for label in np.unique(labels)]))

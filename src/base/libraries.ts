// Each library is loaded when it is first needed, since most engines never need most of them. Every name is spelled out
// in a call of its own, which is what the tools that trace a deployment's files can follow.
import { createRequire } from 'node:module'
import type * as Devalue from 'devalue'
import type * as Levenshtein from 'fastest-levenshtein'
import type * as Lru from 'lru-cache'
import type * as Luxon from 'luxon'

function lazily<T>(make: () => T): () => T {
  let made: T | undefined
  return () => (made ??= make())
}

export const luxon: () => typeof Luxon = lazily(() => createRequire(import.meta.url)('luxon') as typeof Luxon)

export const levenshtein: () => typeof Levenshtein = lazily(
  () => createRequire(import.meta.url)('fastest-levenshtein') as typeof Levenshtein,
)

export const devalue: () => typeof Devalue = lazily(() => createRequire(import.meta.url)('devalue') as typeof Devalue)

/** Makes the cache when it is first asked for. */
export function lazyLru<Key extends {}, Value extends {}>(
  options: Lru.LRUCache.Options<Key, Value, unknown>,
): () => Lru.LRUCache<Key, Value> {
  return lazily(() => new (createRequire(import.meta.url)('lru-cache') as typeof Lru).LRUCache(options))
}

// Which server answers, and whether it can run hotlane's scripts.

/** The fields of INFO. Empty where the user may not run it. */
export type Info = Partial<Record<string, string>>

export const UPGRADE = 'use Redis 7 or later, or Valkey'

export function parseInfo(text: string): Info {
  return Object.fromEntries([...text.matchAll(/^(\w+):(.*)$/gm)].map(([, name, value]) => [name, value]))
}

/**
 * A restart changes the run_id. A Cluster node that is demoted and promoted again keeps it, though it has lost data.
 * So there the id also names the primary that the node last took over from.
 */
export function serverIdOf({ run_id = '', master_replid2 = '' }: Info, cluster: boolean): string {
  return cluster && run_id ? `${run_id}/${master_replid2.slice(0, 8)}` : run_id
}

/** Valkey and Dragonfly give a version of Redis beside their own. */
export function productOf(info: Info): string | undefined {
  if (info.valkey_version) return `Valkey ${info.valkey_version}`
  if (info.dragonfly_version) return `Dragonfly ${info.dragonfly_version.replace(/^df-v?/, '')}`
  return info.redis_version && `Redis ${info.redis_version}`
}

/** What the server lacks, if anything. One whose name does not vouch for it is asked, through `evaluate`. */
export async function shortfallOf(
  info: Info,
  evaluate: (script: string) => Promise<unknown>,
): Promise<string | undefined> {
  if (!info.dragonfly_version && Number.parseInt(info.redis_version ?? '', 10) >= 7) return undefined
  const product = productOf(info)
  const has = await evaluate('return redis.acl_check_cmd and 1 or 0').catch(() => undefined)
  if (has === 1 || (has === undefined && !product)) return undefined
  const lack = 'scripts lack redis.acl_check_cmd, which keeps a write from stopping halfway'
  return product ? `it is ${product}, whose ${lack}` : `its ${lack}`
}

// `takeAll`. Its limits may lie on different nodes, or partly in leases, so it takes each and undoes them on a denial.
//
// Units that are about to be undone can make another call's take fail. So a failed attempt is not yet a denial: the
// call undoes its own takes, and looks again. If all its limits have room by then, it tries them one after another, in
// an order that is the same for every caller. Two callers then cannot each hold what the other needs.
import { checkOptions, invalid, show } from '../../base/check.js'
import { Tracer } from '../../base/diagnostics.js'
import type { Decision, Decisions, Limiter, Take } from '../shared/types.js'
import type { Channel, ChannelContext } from './channel.js'
import { Charged } from './charge.js'
import { checkRequest, type Request, TAKE_OPTIONS } from './request.js'

const KNOWN = ['limiter', 'id', ...TAKE_OPTIONS] as const
const MAX_TAKES = 100
/** A call goes round again only when others have taken or undone units meanwhile. */
const MAX_ROUNDS = 16

interface Part {
  channel: Channel
  request: Request
  /** Its cost, and that of the call's earlier takes of the same id. */
  needed: number
}

/** An id that this thread's calls are working on. */
interface Contest {
  key: string
  users: number
  /** Resolves once every attempt that has begun has kept its units or undone them. */
  decided: Promise<unknown>
  /** How many takes have been undone. */
  undone: number
}

type Answers = (Decision | undefined)[]

export class JointTakes {
  readonly #context: ChannelContext
  readonly #channels: ReadonlyMap<Limiter, Channel>
  readonly #contests = new Map<string, Contest>()

  constructor(context: ChannelContext, channels: ReadonlyMap<Limiter, Channel>) {
    this.#context = context
    this.#channels = channels
  }

  takeAll(takes: readonly Take[]): Promise<Decisions> {
    try {
      const parts = this.#check(takes)
      const now = this.#context.clock.now()
      const looks = parts.map(({ channel, request, needed }) => channel.getLocal(request, needed, now, false))
      const hopeless = looks.some((look) => look?.allowed === false)
      const answers = hopeless ? undefined : parts.map((part) => takeLocal(part, now))
      if (answers?.every(isAllowed)) return Promise.resolve(conclude(parts, answers, true))
      if (hopeless && looks.every((look) => look !== undefined) && !this.#isContested(parts)) {
        for (const { channel, request, needed } of parts) channel.getLocal(request, needed, now, true)
        return Promise.resolve(conclude(parts, looks.map(spentNothing), true))
      }
      return new Tracer('limiter', undefined, this.#context.latencies).call('takeAll', takes, () =>
        this.#contend(parts, answers),
      )
    } catch (error) {
      return Promise.reject(error)
    }
  }

  #isContested(parts: Part[]): boolean {
    return this.#contests.size > 0 && parts.some((part) => this.#contests.has(keyOf(part)))
  }

  /** `answers` are those that shared memory gave to the first attempt. Undefined if none is worth making. */
  async #contend(parts: Part[], answers: Answers | undefined): Promise<Decisions> {
    const contests = parts.map((part) => {
      const key = keyOf(part)
      const contest = this.#contests.get(key) ?? { key, users: 0, decided: Promise.resolve(), undone: 0 }
      this.#contests.set(key, contest)
      contest.users++
      return contest
    })
    try {
      const won = answers && (await this.#attempt(parts, contests, answers, false))
      return conclude(parts, won ? (answers as Decision[]) : await this.#persist(parts, contests), false)
    } finally {
      for (const contest of contests) if (--contest.users === 0) this.#contests.delete(contest.key)
    }
  }

  async #persist(parts: Part[], contests: Contest[]): Promise<Decision[]> {
    for (let round = 1; ; round++) {
      const undone = contests.map((contest) => contest.undone)
      const looks = await Promise.all(parts.map((part) => this.#look(part)))
      const denying = [...parts.keys()].filter((index) => !looks[index].allowed)
      if (denying.length > 0) {
        await Promise.all(denying.map((index) => contests[index].decided))
        // A denial stands unless this thread's other calls have undone units that it counted.
        if (round === MAX_ROUNDS || denying.some((index) => contests[index].undone === undone[index])) return looks
        continue
      }
      const answers: Answers = parts.map(() => undefined)
      if (await this.#attempt(parts, contests, answers, true)) return answers as Decision[]
      if (round === MAX_ROUNDS)
        return answers.map((answer, index) => (answer?.allowed === false ? answer : looks[index]))
    }
  }

  /** Fills the gaps in `answers`, and resolves to whether all were allowed. If not, it has undone them by then. */
  async #attempt(parts: Part[], contests: Contest[], answers: Answers, inOrder: boolean): Promise<boolean> {
    let end!: () => void
    const ended = new Promise<void>((resolve) => (end = resolve))
    for (const contest of contests) contest.decided = contest.decided.then(() => ended)
    const take = async (index: number): Promise<boolean> => {
      const part = parts[index]
      answers[index] ??= takeLocal(part, this.#context.clock.now()) ?? (await part.channel.take(part.request, false))
      return answers[index].allowed
    }
    const undo = async (answer: Decision | undefined, index: number): Promise<void> => {
      if (!isAllowed(answer)) return
      await parts[index].channel.undo(answer)
      contests[index].undone++
    }
    const indexes = [...parts.keys()]
    try {
      if (inOrder) {
        indexes.sort((a, b) => compare(contests[a].key, contests[b].key))
        for (const index of indexes) if (!(await take(index))) break
      } else {
        const failure = (await Promise.allSettled(indexes.map(take))).find((result) => result.status === 'rejected')
        if (failure) throw failure.reason
      }
      return answers.every(isAllowed)
    } finally {
      if (!answers.every(isAllowed)) await Promise.all(answers.map(undo))
      end()
    }
  }

  async #look({ channel, request, needed }: Part): Promise<Decision> {
    const now = this.#context.clock.now()
    return spentNothing(channel.getLocal(request, needed, now, true) ?? (await channel.get(request, needed)))
  }

  #check(takes: readonly Take[]): Part[] {
    this.#context.assertOpen()
    if (!Array.isArray(takes as unknown))
      throw invalid('takes', `expected an array, as in [{ limiter, id }], got ${show(takes)}`)
    if (takes.length > MAX_TAKES) throw invalid('takes', `there are ${takes.length}; the most is ${MAX_TAKES}`)
    const parts: Part[] = []
    for (const take of takes) {
      const { limiter } = checkOptions('takes', take, KNOWN)
      const channel = this.#channels.get(limiter!)
      if (!channel) {
        throw invalid(
          'limiter',
          `expected what this engine's \`limiter\` returned on this thread, got ${show(limiter)}`,
        )
      }
      const request = checkRequest(channel.rule, take.id, take)
      const earlier = parts.findLast((part) => part.channel === channel && part.request.id === request.id)
      parts.push({ channel, request, needed: request.cost + (earlier?.needed ?? 0) })
    }
    return parts
  }
}

function takeLocal({ channel, request }: Part, now: number): Decision | undefined {
  return channel.takeLocal(request.given, request.cost, request.limit, request.anchor, now)
}

function isAllowed(answer: Decision | undefined): answer is Decision {
  return answer?.allowed === true
}

/** Lets the answer of a look be settled, to no effect. */
function spentNothing(look: Decision): Decision {
  return Charged.mark(look, undefined, 0)
}

/** After a denial, only the limits that denied count it in `stats`. */
function conclude(parts: Part[], decisions: Decision[], local: boolean): Decisions {
  const allowed = decisions.every(isAllowed)
  let retryAfterMs = 0
  decisions.forEach((decision, index) => {
    if (decision.allowed === allowed) parts[index].channel.scores.count(decision, local)
    retryAfterMs = Math.max(retryAfterMs, decision.retryAfterMs)
  })
  return { allowed, retryAfterMs, decisions }
}

function keyOf({ channel, request }: Part): string {
  const { name } = channel.rule
  return `${name.length}:${name}${request.id}`
}

/** Not by locale, which may differ between processes. */
function compare(a: string, b: string): number {
  return a < b ? -1 : Number(a > b)
}

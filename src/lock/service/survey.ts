import type { Vote, VoteRequest } from '../stores/store.js'
import { type AttemptFailure, unreachable } from '../shared/attempt.js'
import type { Quorum, VoteCount } from '../shared/quorum.js'

type SurveyRequest = Extract<VoteRequest, { op: 'survey' }>

export interface Survey {
  /** The permits that a majority has free for the asker, lowest first. */
  readonly free: number[]
  /** What to make of it if there are none. */
  readonly failure: AttemptFailure
  /** Values of holders that the nodes named. */
  readonly holders: string[]
}

/** Asks the nodes which permits are worth an attempt. It takes none, so a wrong answer costs only time. */
export function survey(quorum: Quorum, request: SurveyRequest, done: (survey: Survey) => void): void {
  const freeOn = new Uint8Array(request.to - request.from)
  const holders = new Set<string>()
  let most = 0
  const note = (vote: Vote): void => {
    if (typeof vote !== 'string') return
    const end = vote.indexOf(' ')
    for (let index = 0; index < end; index++) if (vote[index] === '1') most = Math.max(most, ++freeOn[index])
    if (end + 1 < vote.length) holders.add(vote.slice(end + 1))
  }
  const enough = (votes: VoteCount): boolean =>
    most >= quorum.size || (most + votes.pending < quorum.size && quorum.heard(votes))
  const conclude = (votes: VoteCount): void => {
    const free: number[] = []
    freeOn.forEach((nodes, index) => nodes >= quorum.size && free.push(request.from + index))
    const [by] = holders
    const failure: AttemptFailure = votes.no >= quorum.size ? { kind: 'taken', by } : unreachable(quorum, votes, 0)
    done({ free, failure, holders: [...holders] })
  }
  quorum.ask(request, enough, conclude, note)
}

import type { KeyOwner } from '../../base/count.js'
import type { ServiceContext } from '../../runtime/service/service.js'
import type { Definition } from '../shared/definition.js'
import { Patterns } from '../shared/patterns.js'

/** Other processes' definitions are read this often at most. */
const REREAD_MS = 5000

/** Tells whose total a key is, for those who keep other things in the same store. */
export class TotalKeys {
  readonly #context: ServiceContext
  readonly #defined: () => readonly Definition[]
  readonly #stored: () => Promise<Definition[]>
  readonly #own: Patterns
  #others: { at: number; patterns: Promise<Patterns> } | undefined

  constructor(context: ServiceContext, defined: () => readonly Definition[], stored: () => Promise<Definition[]>) {
    this.#context = context
    this.#defined = defined
    this.#stored = stored
    this.#own = new Patterns(context.prefix)
  }

  ownerOf(key: string): KeyOwner | undefined {
    return this.#own.extend(this.#defined()).match(key)
  }

  async anyOwnerOf(key: string): Promise<KeyOwner | undefined> {
    const { clock, prefix } = this.#context
    const own = this.ownerOf(key)
    if (own) return own
    if (!this.#others || clock.now() - this.#others.at > REREAD_MS) {
      const patterns = this.#stored().then((definitions) => new Patterns(prefix).extend(definitions))
      this.#others = { at: clock.now(), patterns }
    }
    return (await this.#others.patterns).match(key)
  }
}

import type { Ticket } from '../shared/step.js'

const MAX_TICKETS = 32

interface Return {
  ticket: Ticket
  units: number
  /** The units under this ticket that stay spent, or have been returned before. */
  kept: number
}

/** The units that settlements have returned to one id, added up by ticket until they go to the store. */
export class Returns {
  /** Oldest first. Those that have been sent stay for their `kept`, since all takes from one lease have one ticket. */
  readonly #returns: Return[] = []

  get any(): boolean {
    return this.#returns.some(({ units }) => units > 0)
  }

  /** False if there is no room. */
  add(ticket: Ticket, units: number, kept: number): boolean {
    const returns = this.#returns
    const known = returns.findLast((each) => isSame(each.ticket, ticket))
    if (known) {
      known.units += units
      known.kept += kept
      return true
    }
    if (returns.length === MAX_TICKETS) {
      const sent = returns.findIndex((each) => each.units === 0)
      if (sent < 0) return false
      returns.splice(sent, 1)
    }
    returns.push({ ticket, units, kept })
    return true
  }

  heldFor(window: number): number {
    return this.#returns.reduce((sum, { ticket, units }) => (ticket.window === window ? sum + units : sum), 0)
  }

  /** Hands over all that is held. */
  take(): Return[] {
    const held = this.#returns.filter(({ units }) => units > 0)
    const taken = held.map((each) => ({ ...each }))
    for (const each of held) {
      each.kept += each.units
      each.units = 0
    }
    return taken
  }
}

function isSame(a: Ticket, b: Ticket): boolean {
  return a.window === b.window && a.mark === b.mark && a.chargedAt === b.chargedAt
}

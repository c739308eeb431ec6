import { onEachStore, SQL_STORES } from '../support/stores.js'
import { contract } from './contract.js'

onEachStore('counter contract', contract, SQL_STORES)

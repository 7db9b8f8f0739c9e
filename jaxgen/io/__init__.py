"""Reading what users give: tables, pedigrees and relationship matrices."""

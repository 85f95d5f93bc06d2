"""The report as a page. The modules compute plain view data, and ``templates/`` lays it out."""
